import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.mail.Multipart;
import jakarta.mail.Part;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.InputStreamReader;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * A JVM bridge that stays warm between jobs: {@code Peer camel|javamail OPENWIRE_PORT}.
 *
 * <p>It reads a job, sets it up, says "ready", waits for "go", does the job and says "done". Only the last step is timed.
 */
public abstract class Peer {
    /** For IMAP and POP3 the width is the mails in a batch; for SMTP it is the number of connections. */
    record Job(String protocol, int port, String user, String queue, int count, int width) {
        /** As large as can be without one consumer taking the others' share. */
        int prefetch() {
            return Math.max(1, Math.min(1000, count / width / 4));
        }
    }

    private static final BufferedReader DRIVER = new BufferedReader(new InputStreamReader(System.in));

    final ActiveMQConnectionFactory broker = new ActiveMQConnectionFactory();

    public static void main(String[] args) {
        Peer peer = args[0].equals("camel") ? new CamelPeer() : new JavaMailPeer();
        peer.broker.setBrokerURL("tcp://127.0.0.1:" + args[1]);
        peer.broker.setCopyMessageOnSend(false);
        peer.broker.setWatchTopicAdvisories(false);
        try {
            for (String line; (line = DRIVER.readLine()) != null; ) {
                String[] w = line.split(" ");
                Job job = new Job(w[0], Integer.parseInt(w[1]), w[2], w[3], Integer.parseInt(w[4]), Integer.parseInt(w[5]));
                if (job.protocol.equals("smtp")) peer.outbound(job);
                else peer.inbound(job);
                System.out.println("closed");
            }
        } catch (Exception failure) {
            fail(failure);
        }
        System.exit(0);
    }

    abstract void inbound(Job job) throws Exception;

    abstract void outbound(Job job) throws Exception;

    /** Says "ready" or "done" and waits for the driver, which meanwhile reads the clocks. */
    static void meet(String word) throws Exception {
        System.out.println(word);
        DRIVER.readLine();
    }

    static void fail(Throwable failure) {
        failure.printStackTrace();
        System.exit(1);
    }

    /** The decoded parts, in the cheapest form that a JMS consumer could take apart again. */
    static byte[] flatten(Multipart parts) throws Exception {
        var bytes = new ByteArrayOutputStream();
        var out = new DataOutputStream(bytes);
        for (int i = 0; i < parts.getCount(); i++) {
            Part part = parts.getBodyPart(i);
            byte[] content = part.getInputStream().readAllBytes();
            out.writeUTF(part.getContentType());
            out.writeUTF(String.valueOf(part.getFileName()));
            out.writeInt(content.length);
            out.write(content);
        }
        return bytes.toByteArray();
    }

    static byte[] body(BytesMessage message) throws JMSException {
        byte[] bytes = new byte[(int) message.getBodyLength()];
        message.readBytes(bytes);
        return bytes;
    }
}
