apiVersion: 1
providers:
  - name: Stagger
    folder: Stagger
    type: file
    options:
      path: /etc/grafana/dashboards/stagger
