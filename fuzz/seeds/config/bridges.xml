<?xml version="1.0" encoding="ISO-8859-1"?>
<swiftlet name="xt$javamail" collect-interval="5s"><broker url="stomp://u:p@a,stomp+ssl://[::1]:1" heart-beat="0"/><bridges>
<inbound-bridges><inbound-bridge name="a" mail-host="h" protocol="imap" mail-host-account-name="u" tls="starttls" ledger-queue="l" transformer-class="exec:./p 'a b' ${env:HOME}">
<target-name>q</target-name><oauth2 token-url="https://h/t" client-id="i" client-secret="s"/></inbound-bridge></inbound-bridges>
<outbound-bridges><outbound-bridge name="b" smtp-url="smtp://u:p@h" source-name="q" source-type="topic" selector="n > 5" inbound-encoding="latin1" transformer-class="https://h/x">
<javamail-properties><javamail-property name="mail.smtp.socks.host" value="h:1"/><javamail-property name="mail.smtp.auth.mechanisms" value="LOGIN"/>
<javamail-property name="mail.smtp.dsn.notify" value="DELAY"/><javamail-property name="mail.smtp.ssl.enable" value="true"/></javamail-properties>
</outbound-bridge></outbound-bridges></bridges></swiftlet>
