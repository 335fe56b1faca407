apiVersion: 1
datasources:
  - name: moescope
    uid: moescope
    type: grafana-clickhouse-datasource
    access: proxy
    jsonData:
      host: clickhouse
      port: 9000
      protocol: native
      secure: false
      username: grafana
      defaultDatabase: moescope
    secureJsonData:
      password: $__file{/run/secrets/clickhouse-password}
