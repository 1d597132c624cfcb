<?xml version="1.0" encoding="UTF-8"?>
<!--
  A mailbridge configuration with one bridge in each direction. Put in your own hosts and names, set enabled="true",
  and try it with "mailbridge check FILE". docs/configuration.md has every setting.

  Any value can hold ${env:NAME} or ${file:PATH}, which keeps passwords out of this file.
  Write & as &amp; and < as &lt; in a value.
-->
<swiftlet name="xt$javamail">

  <!-- ActiveMQ, Artemis or RabbitMQ. For TLS use stomp+ssl://; add login and passcode if the broker wants them. -->
  <broker url="stomp://localhost:61613"/>

  <inbound-bridges>
    <!--
      Mail to queue.

      protocol               pop3, pop3s, imap or imaps; the port follows. Without the s, STARTTLS is required
                             unless the host is this machine.
      retrieveinterval       How often to look. IMAP also hears of new mail at once.
      retrieve-max-messages  Mails per interval, against floods; -1 for no cap.
      after-delivery         delete, keep, or move with move-to="FOLDER".
      transformer-class      GenericMultipartTransformer takes any mail and gives a JSON array of its parts.
                             The default, TextMessageTransformer, takes only plain text without attachments.
      transformer-max-message-size
                             In KB. A larger mail is flagged and stays in the mailbox.
    -->
    <inbound-bridge name="orders" enabled="false"
                    protocol="imaps" mail-host="mail.example.com"
                    mail-host-account-name="orders@example.com" mail-host-account-password="change-me"
                    retrieveinterval="1m" retrieve-max-messages="1000" after-delivery="delete"
                    transformer-class="GenericMultipartTransformer" transformer-max-message-size="25600"
                    target-name="orders">
      <!-- Each message has mailFrom, mailTo, mailSubject and more. These two lists add to them. -->
      <property-translations>
        <property-translation name="order" mail-header="X-Order-Number" message-property="orderNumber"/>
      </property-translations>
      <default-properties>
        <default-property name="channel" value="mail"/>
      </default-properties>
    </inbound-bridge>
  </inbound-bridges>

  <outbound-bridges>
    <!--
      Queue to mail.

      smtp-port     25 by default. Port 465 is TLS from the first byte; the others use STARTTLS.
      error-policy  For a message that can never be mailed: error_queue, delete or retry.
                    While the relay is down, messages simply wait.
    -->
    <outbound-bridge name="alerts" enabled="false" source-name="alerts"
                     smtp-host="smtp.example.com" smtp-port="587" smtp-authentication-enabled="true"
                     smtp-username="alerts@example.com" smtp-password="change-me"
                     error-policy="error_queue" error-queue="alerts-failed">
      <!-- A message's property "title" becomes the subject. -->
      <header-translations>
        <header-translation name="subject" message-property="title" mail-header="subject"/>
      </header-translations>
      <!-- With no "to" here or above, each message names its recipients in the properties to, cc and bcc. -->
      <default-headers>
        <default-header name="from" value="Alerts &lt;alerts@example.com&gt;"/>
        <default-header name="to" value="operations@example.com"/>
        <default-header name="subject" value="Alert"/>
      </default-headers>
    </outbound-bridge>
  </outbound-bridges>
</swiftlet>
