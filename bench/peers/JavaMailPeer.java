import jakarta.activation.DataHandler;
import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.MessageProducer;
import jakarta.jms.TextMessage;
import jakarta.mail.FetchProfile;
import jakarta.mail.Flags;
import jakarta.mail.Folder;
import jakarta.mail.Message;
import jakarta.mail.Multipart;
import jakarta.mail.Session;
import jakarta.mail.Store;
import jakarta.mail.Transport;
import jakarta.mail.internet.MimeBodyPart;
import jakarta.mail.internet.MimeMessage;
import jakarta.mail.internet.MimeMultipart;
import jakarta.mail.util.ByteArrayDataSource;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.eclipse.angus.mail.imap.IMAPFolder;

/** JavaMail and JMS with no framework, tuned as far as at-least-once delivery allows. */
class JavaMailPeer extends Peer {
    /** One fetch, one transaction and one STORE for each batch. */
    @Override
    void inbound(Job job) throws Exception {
        Properties settings = new Properties();
        settings.put("mail." + job.protocol() + ".socketFactory.class", "NoDelay");
        settings.put("mail.imap.partialfetch", "false");
        settings.put("mail.imap.peek", "true");
        settings.put("mail.pop3.pipelining", "true");
        settings.put("mail.pop3.disabletop", "true");
        FetchProfile whole = new FetchProfile();
        whole.add(IMAPFolder.FetchProfileItem.MESSAGE);
        try (Connection connection = broker.createConnection(); Store store = Session.getInstance(settings).getStore(job.protocol())) {
            var jms = connection.createSession(true, jakarta.jms.Session.SESSION_TRANSACTED);
            MessageProducer producer = jms.createProducer(jms.createQueue(job.queue()));
            meet("ready");
            store.connect("127.0.0.1", job.port(), job.user(), "secret");
            Folder inbox = store.getFolder("INBOX");
            inbox.open(Folder.READ_WRITE);
            Message[] all = inbox.getMessages();
            for (int at = 0; at < all.length; at += job.width()) {
                Message[] batch = Arrays.copyOfRange(all, at, Math.min(all.length, at + job.width()));
                if (inbox instanceof IMAPFolder) inbox.fetch(batch, whole);
                for (Message mail : batch) producer.send(toMessage(jms, mail));
                jms.commit();
                inbox.setFlags(batch, new Flags(Flags.Flag.DELETED), true);
            }
            inbox.close(true);
            meet("done");
        }
    }

    /** One lasting SMTP connection for each consumer; a message is acknowledged when its listener returns. */
    @Override
    void outbound(Job job) throws Exception {
        Properties settings = new Properties();
        settings.put("mail.smtp.socketFactory.class", "NoDelay");
        settings.put("mail.smtp.host", "127.0.0.1");
        settings.put("mail.smtp.port", String.valueOf(job.port()));
        settings.put("mail.smtp.localhost", "localhost");
        settings.put("mail.from", "bridge@lab.test");
        // Used only where the relay offers CHUNKING; it saves the round trip of DATA.
        settings.put("mail.smtp.chunksize", "65536");
        Session session = Session.getInstance(settings);
        CountDownLatch left = new CountDownLatch(job.count());
        var transports = new ArrayList<Transport>();
        try (Connection connection = broker.createConnection()) {
            for (int i = 0; i < job.width(); i++) {
                var jms = connection.createSession(false, jakarta.jms.Session.AUTO_ACKNOWLEDGE);
                Transport smtp = session.getTransport("smtp");
                smtp.connect();
                transports.add(smtp);
                jms.createConsumer(jms.createQueue(job.queue() + "?consumer.prefetchSize=" + job.prefetch())).setMessageListener(message -> {
                    try {
                        MimeMessage mail = toMail(session, message);
                        smtp.sendMessage(mail, mail.getAllRecipients());
                        left.countDown();
                    } catch (Exception failure) {
                        fail(failure);
                    }
                });
            }
            meet("ready");
            connection.start();
            left.await();
            meet("done");
        }
        for (Transport smtp : transports) smtp.close();
    }

    private static jakarta.jms.Message toMessage(jakarta.jms.Session jms, Message mail) throws Exception {
        Object content = mail.getContent();
        jakarta.jms.Message message;
        if (content instanceof Multipart parts) {
            BytesMessage bytes = jms.createBytesMessage();
            bytes.writeBytes(flatten(parts));
            message = bytes;
        } else {
            message = jms.createTextMessage((String) content);
        }
        message.setStringProperty("Subject", mail.getSubject());
        message.setStringProperty("From", mail.getFrom()[0].toString());
        return message;
    }

    private static MimeMessage toMail(Session session, jakarta.jms.Message message) throws Exception {
        MimeMessage mail = new MimeMessage(session);
        mail.setFrom("bridge@lab.test");
        mail.setRecipients(Message.RecipientType.TO, message.getStringProperty("to"));
        mail.setSubject(message.getStringProperty("subject"), "UTF-8");
        if (message instanceof TextMessage text) {
            mail.setText(text.getText(), "UTF-8");
        } else {
            MimeBodyPart part = new MimeBodyPart();
            part.setDataHandler(new DataHandler(new ByteArrayDataSource(body((BytesMessage) message), "application/octet-stream")));
            part.setFileName(message.getStringProperty("filename"));
            // Saves the scan that would choose an encoding.
            part.setHeader("Content-Transfer-Encoding", "base64");
            mail.setContent(new MimeMultipart(part));
        }
        return mail;
    }
}
