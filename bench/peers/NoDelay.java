import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import javax.net.SocketFactory;

/** JavaMail leaves Nagle's algorithm on, which stalls its pipelined POP3 and its BDAT for 40 ms a mail. */
public class NoDelay extends SocketFactory {
    public static SocketFactory getDefault() {
        return new NoDelay();
    }

    @Override
    public Socket createSocket() throws IOException {
        Socket socket = new Socket();
        socket.setTcpNoDelay(true);
        return socket;
    }

    // JavaMail connects the socket itself.
    public Socket createSocket(String host, int port) { throw new UnsupportedOperationException(); }
    public Socket createSocket(InetAddress host, int port) { throw new UnsupportedOperationException(); }
    public Socket createSocket(String host, int port, InetAddress local, int localPort) { throw new UnsupportedOperationException(); }
    public Socket createSocket(InetAddress host, int port, InetAddress local, int localPort) { throw new UnsupportedOperationException(); }
}
