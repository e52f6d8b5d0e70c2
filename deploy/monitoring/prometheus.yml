# Scrape every node: each reports its own requests and drives, and its view of the cluster.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tarn # one job for each cluster; the alerts take any name that starts with "tarn"
    metrics_path: /-/metrics
    # A copy of the nodes' /etc/tarn/metrics-token, beside this file:
    #   install -m 640 -g prometheus metrics-token /etc/prometheus/tarn-token
    authorization: {credentials_file: tarn-token}
    # With --tls-cert on the nodes, as in the four-node example:
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/tarn-ca.pem}
    static_configs:
      - targets: ["node1:9000", "node2:9000", "node3:9000", "node4:9000"]
