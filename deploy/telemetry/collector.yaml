# An OpenTelemetry Collector for Proctor. Point the supervisor at it with
#
#     OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318
#
# Traces go on to TRACES_ENDPOINT (Jaeger, Tempo or any other that takes OTLP over gRPC), metrics wait
# for Prometheus on port 8889 under the names that /metrics gives them, and logs are printed.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  batch:

exporters:
  otlp:
    endpoint: ${env:TRACES_ENDPOINT:-http://127.0.0.1:14317}
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:8889
  debug:
    verbosity: normal

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
