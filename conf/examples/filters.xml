<?xml version="1.0" encoding="UTF-8"?>
<!--
  Invoices by mail. Only suppliers get through, and only with a PDF; a supplier who forgets it is told so.
  A From can be forged, so the mail server should check it.
  Rejected mail is kept whole on the queue invoices-rejected, and all mail ends up in the folder Done.
-->
<swiftlet name="xt$javamail">
  <inbound-bridges>
    <inbound-bridge name="invoices" enabled="true"
                    mail-url="imaps://invoices@example.com:${env:MAIL_PASSWORD}@mail.example.com/INBOX"
                    retrieveinterval="1m" retrieve-max-messages="200" max-mail-age="30d"
                    after-delivery="move" move-to="Done" maillog-enabled="true"
                    transformer-class="GenericMultipartTransformer" transformer-max-message-size="20480"
                    target-name="invoices">
      <mail-filter-definition mail-filter-reject-queue="invoices-rejected"
                              mail-filter-reject-from-address="invoices@example.com">
        <!-- Filters run in the order of their names. Strangers are sorted out first, and get no answer. -->
        <mail-filters>
          <mail-filter name="1-suppliers" filter-type="header" reject-on-match="false">
            <filter-properties>
              <filter-property name="from" value="@(paper|ink)\.example$"/>
            </filter-properties>
          </mail-filter>
          <mail-filter name="2-pdf" filter-type="attachment" reject-on-match="false"
                       return-to-sender="true" rejection-message="Please attach your invoice as a PDF.">
            <filter-properties>
              <filter-property name="type" value="^application/pdf$"/>
            </filter-properties>
          </mail-filter>
        </mail-filters>
      </mail-filter-definition>
    </inbound-bridge>
  </inbound-bridges>

  <outbound-bridges>
    <!-- Sends the notices. -->
    <outbound-bridge name="notices" enabled="true" source-name="mail-filter-notices" max-rate="10/m"
                     smtp-url="smtps://invoices@example.com:${env:MAIL_PASSWORD}@mail.example.com"/>
  </outbound-bridges>
</swiftlet>
