global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: stagger
    authorization: { credentials_file: metrics.token }
    static_configs:
      - targets: [server1:7400, server2:7400, server3:7400]
        labels: { cluster: compose }
