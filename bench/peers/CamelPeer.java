import jakarta.activation.DataHandler;
import jakarta.mail.Multipart;
import jakarta.mail.util.ByteArrayDataSource;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import org.apache.camel.Endpoint;
import org.apache.camel.Exchange;
import org.apache.camel.attachment.AttachmentMessage;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.activemq.ActiveMQComponent;
import org.apache.camel.impl.DefaultCamelContext;
import org.apache.camel.support.DefaultPollingConsumerPollStrategy;
import org.springframework.jms.connection.CachingConnectionFactory;

/**
 * Apache Camel with cached JMS resources, whole-mailbox polls and no JMX. Asynchronous sends and
 * AUTO_ACKNOWLEDGE (which in Spring's container acknowledges before the route runs) could lose mail, so they stay off.
 */
class CamelPeer extends Peer {
    @Override
    void inbound(Job job) throws Exception {
        // The poll has ended, and with it the expunge, when the strategy is told to commit.
        CountDownLatch polled = new CountDownLatch(1);
        run(polled, routes -> {
            routes.getContext().getRegistry().bind("poll", new DefaultPollingConsumerPollStrategy() {
                @Override
                public void commit(org.apache.camel.Consumer consumer, Endpoint endpoint, int mails) {
                    polled.countDown();
                }
            });
            routes.from(("%s://127.0.0.1:%d?username=%s&password=secret&delete=true&unseen=false&peek=true&initialDelay=0&delay=60000"
                            + "&pollStrategy=#poll&mail.imap.partialfetch=false&mail.pop3.pipelining=true&mail.pop3.disabletop=true"
                            + "&mail.%1$s.socketFactory.class=NoDelay").formatted(job.protocol(), job.port(), job.user()))
                    .process(CamelPeer::carryAttachments)
                    .to("activemq:queue:" + job.queue() + "?disableReplyTo=true");
        });
    }

    @Override
    void outbound(Job job) throws Exception {
        CountDownLatch left = new CountDownLatch(job.count());
        run(left, routes -> routes
                .from(("activemq:queue:%s?destination.consumer.prefetchSize=%d&concurrentConsumers=%d"
                        + "&cacheLevelName=CACHE_CONSUMER&acknowledgementModeName=CLIENT_ACKNOWLEDGE&disableReplyTo=true&receiveTimeout=100")
                        .formatted(job.queue(), job.prefetch(), job.width()))
                .process(CamelPeer::attachBytes)
                .to("smtp://127.0.0.1:" + job.port() + "?from=bridge@lab.test&useHeaderRecipients=true&useHeaderSubject=true"
                        + "&mail.smtp.localhost=localhost&mail.from=bridge@lab.test&mail.smtp.quitwait=false"
                        + "&mail.smtp.chunksize=65536&mail.smtp.socketFactory.class=NoDelay")
                .process(exchange -> left.countDown()));
    }

    private void run(CountDownLatch finished, Consumer<RouteBuilder> route) throws Exception {
        var connections = new CachingConnectionFactory(broker);
        connections.setSessionCacheSize(8);
        connections.setCacheConsumers(false);
        connections.createConnection().start();
        var activemq = new ActiveMQComponent();
        activemq.setConnectionFactory(connections);
        try (var camel = new DefaultCamelContext()) {
            camel.disableJMX();
            camel.setStreamCaching(false);
            camel.setAutoStartup(false);
            camel.addComponent("activemq", activemq);
            camel.addRoutes(new RouteBuilder() {
                @Override
                public void configure() {
                    onException(Exception.class).process(exchange -> fail(exchange.getProperty(Exchange.EXCEPTION_CAUGHT, Exception.class)));
                    route.accept(this);
                }
            });
            camel.start();
            meet("ready");
            camel.getRouteController().startAllRoutes();
            finished.await();
            meet("done");
        }
        connections.destroy();
    }

    /** Camel's JMS binding drops attachments. */
    private static void carryAttachments(Exchange exchange) throws Exception {
        if (exchange.getIn().getBody() instanceof Multipart parts) exchange.getIn().setBody(flatten(parts));
    }

    private static void attachBytes(Exchange exchange) {
        if (exchange.getIn().getBody() instanceof byte[] bytes) {
            AttachmentMessage mail = exchange.getIn(AttachmentMessage.class);
            mail.addAttachment(mail.getHeader("filename", String.class), new DataHandler(new ByteArrayDataSource(bytes, "application/octet-stream")));
            mail.setBody("");
        }
    }
}
