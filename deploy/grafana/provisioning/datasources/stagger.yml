# Grafana fills in the variables from its environment.
apiVersion: 1
datasources:
  - name: Stagger metrics
    uid: stagger-metrics
    type: prometheus
    access: proxy
    url: $STAGGER_PROMETHEUS_URL
  # Add one for each further cluster. The dashboards list those whose name begins with Stagger.
  - name: Stagger SQL
    uid: stagger-sql
    type: grafana-postgresql-datasource
    # A server's --sql-listen.
    url: $STAGGER_SQL_ADDRESS
    user: grafana
    jsonData:
      database: stagger
      # verify-full, or disable for a server without TLS.
      sslmode: $STAGGER_SQL_SSLMODE
      postgresVersion: 1500
      maxOpenConns: 4
    secureJsonData:
      # stagger token create grafana --role read
      password: $STAGGER_READ_TOKEN
