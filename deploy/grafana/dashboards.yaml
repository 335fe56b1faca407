apiVersion: 1
providers:
  - name: moescope
    type: file
    folder: moescope
    folderUid: moescope
    options:
      path: /etc/grafana/dashboards
