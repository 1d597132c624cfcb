<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>mailbridge</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <properties>
    <camel.version>4.22.3</camel.version>
  </properties>
  <!-- Both peers use the JavaMail (Angus Mail) and the ActiveMQ client that Camel brings. -->
  <dependencies>
    <dependency><groupId>org.apache.camel</groupId><artifactId>camel-core</artifactId><version>${camel.version}</version></dependency>
    <dependency><groupId>org.apache.camel</groupId><artifactId>camel-mail</artifactId><version>${camel.version}</version></dependency>
    <dependency><groupId>org.apache.camel</groupId><artifactId>camel-activemq</artifactId><version>${camel.version}</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.17</version></dependency>
  </dependencies>
</project>
