<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>dev.redisguard</groupId>
    <artifactId>guard-spring-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>guard-spring-tests</artifactId>
  <description>Tests of the one installed jar, under the Spring Boot that -Dspring-boot.version names</description>

  <dependencies>
    <dependency>
      <groupId>dev.redisguard</groupId>
      <artifactId>guard-spring-boot-starter</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-jdbc</artifactId>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-actuator</artifactId>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-test</artifactId>
    </dependency>
    <dependency>
      <groupId>redis.clients</groupId>
      <artifactId>jedis</artifactId>
    </dependency>
    <dependency>
      <groupId>io.projectreactor</groupId>
      <artifactId>reactor-core</artifactId>
    </dependency>
    <dependency>
      <groupId>com.mysql</groupId>
      <artifactId>mysql-connector-j</artifactId>
    </dependency>
  </dependencies>

  <build>
    <directory>target/${spring-boot.version}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx512m</argLine>
          <redirectTestOutputToFile>true</redirectTestOutputToFile>
          <failIfNoTests>true</failIfNoTests>
          <properties>
            <configurationParameters>junit.jupiter.execution.timeout.default = 3m</configurationParameters>
          </properties>
        </configuration>
        <!-- Each run has one driver on its class path, as an application does. -->
        <executions>
          <execution>
            <id>default-test</id>
            <configuration>
              <reportNameSuffix>lettuce</reportNameSuffix>
              <classpathDependencyExcludes>redis.clients:jedis</classpathDependencyExcludes>
            </configuration>
          </execution>
          <execution>
            <id>jedis</id>
            <goals>
              <goal>test</goal>
            </goals>
            <configuration>
              <reportNameSuffix>jedis</reportNameSuffix>
              <classpathDependencyExcludes>io.lettuce:lettuce-core</classpathDependencyExcludes>
              <excludes>ExampleTest</excludes>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
