<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tensorrelay</groupId>
    <artifactId>tensor-relay</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>

  <artifactId>samples-onnx</artifactId>
  <name>TensorRelay ONNX Sample</name>
  <description>A model in ONNX Runtime behind a batched route. It is apart from the other samples, which the command line ships.</description>
  <properties>
    <maven.install.skip>true</maven.install.skip>
    <maven.javadoc.skip>true</maven.javadoc.skip>
    <maven.source.skip>true</maven.source.skip>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.tensorrelay</groupId>
      <artifactId>transport-reactive</artifactId>
    </dependency>
    <!-- Before moving to 1.29, whose Linux library can send telemetry, see ORT_DISABLE_TELEMETRY. -->
    <dependency>
      <groupId>com.microsoft.onnxruntime</groupId>
      <artifactId>onnxruntime</artifactId>
      <version>1.28.0</version>
    </dependency>
  </dependencies>
</project>
