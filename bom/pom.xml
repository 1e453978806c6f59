<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <!-- It has no parent, whose versions of Netty, Spring and JUnit would override the importer's. -->
  <groupId>io.tensorrelay</groupId>
  <artifactId>tensor-relay-bom</artifactId>
  <version>0.1.0-SNAPSHOT</version>
  <packaging>pom</packaging>

  <name>TensorRelay BOM</name>
  <description>One version for all of TensorRelay's artifacts.</description>
  <licenses>
    <license>
      <name>Apache-2.0</name>
      <url>https://www.apache.org/licenses/LICENSE-2.0</url>
    </license>
  </licenses>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>io.tensorrelay</groupId>
        <artifactId>transport-api</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.tensorrelay</groupId>
        <artifactId>transport-api</artifactId>
        <version>${project.version}</version>
        <type>test-jar</type>
      </dependency>
      <dependency>
        <groupId>io.tensorrelay</groupId>
        <artifactId>transport-nccl</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.tensorrelay</groupId>
        <artifactId>transport-reactive</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.tensorrelay</groupId>
        <artifactId>transport-spring</artifactId>
        <version>${project.version}</version>
      </dependency>
      <dependency>
        <groupId>io.tensorrelay</groupId>
        <artifactId>transport-ucx</artifactId>
        <version>${project.version}</version>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <build>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-clean-plugin</artifactId>
          <version>3.5.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-install-plugin</artifactId>
          <version>3.2.0</version>
        </plugin>
        <!-- These two, so that their goals can be run on all modules. -->
        <plugin>
          <artifactId>maven-dependency-plugin</artifactId>
          <version>3.11.0</version>
        </plugin>
        <plugin>
          <groupId>com.diffplug.spotless</groupId>
          <artifactId>spotless-maven-plugin</artifactId>
          <version>3.11.0</version>
        </plugin>
      </plugins>
    </pluginManagement>
  </build>
</project>
