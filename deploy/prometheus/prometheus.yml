global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    # Runs with alertmanager.yml.
    - static_configs:
        - targets: [127.0.0.1:9093]

scrape_configs:
  # The rules and the dashboards rely on this name, and on the label `cluster`.
  - job_name: stagger
    # For servers without --tls-cert, remove these two lines.
    scheme: https
    tls_config: { ca_file: ca.pem }
    # The file contains the servers' STAGGER_METRICS_TOKEN.
    authorization: { credentials_file: metrics.token }
    # One entry for each cluster. List every server: only the leader counts events.
    static_configs:
      - targets: [10.0.0.1:7400, 10.0.0.2:7400, 10.0.0.3:7400]
        labels: { cluster: production }
