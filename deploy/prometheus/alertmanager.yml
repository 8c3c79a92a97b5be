route:
  receiver: operators
  group_by: [cluster, alertname]

receivers:
  # Until it has a destination, alerts appear only in Alertmanager's web UI and API.
  - name: operators
    # webhook_configs: [{ url: "https://alerts.example.com/stagger" }]
