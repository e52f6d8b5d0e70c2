# A trial cluster on one machine, without TLS: four nodes at 8+4, and one etcd. See docs/operating/install.md.
name: tarn

x-settings: &settings
  TARN_NODES: "4"
  TARN_ETCD: http://etcd:2379
  TARN_PEER_LISTEN: 0.0.0.0:9001
  TARN_DRIVES: /data/disk1,/data/disk2,/data/disk3
  TARN_META: /data/meta
  TARN_ACCESS_KEY: admin
  TARN_SECRET_KEY_FILE: /run/secrets/secret-key
  TARN_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  TARN_METRICS_TOKEN_FILE: /run/secrets/metrics-token

x-node: &node
  build: {context: ../.., dockerfile: deploy/containers/Dockerfile}
  secrets: [secret-key, cluster-secret, metrics-token]
  depends_on: [etcd]
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  ulimits: {nofile: 65536}
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/-/health/ready"]
    start_period: 1m

services:
  etcd:
    build: {context: ../.., dockerfile: deploy/containers/Dockerfile, target: etcd}
    environment:
      ETCD_DATA_DIR: /data/etcd
      ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd:2379
      ETCD_AUTO_COMPACTION_RETENTION: 24h
    volumes: ["etcd:/data"]
    restart: unless-stopped
    cap_drop: [ALL]
  node1:
    <<: *node
    environment: {<<: *settings, TARN_NODE: node1, TARN_PEER_ADVERTISE: "node1:9001"}
    volumes: ["node1:/data"]
    ports: ["127.0.0.1:9000:9000"]
  node2:
    <<: *node
    environment: {<<: *settings, TARN_NODE: node2, TARN_PEER_ADVERTISE: "node2:9001"}
    volumes: ["node2:/data"]
    ports: ["127.0.0.1:9001:9000"]
  node3:
    <<: *node
    environment: {<<: *settings, TARN_NODE: node3, TARN_PEER_ADVERTISE: "node3:9001"}
    volumes: ["node3:/data"]
    ports: ["127.0.0.1:9002:9000"]
  node4:
    <<: *node
    environment: {<<: *settings, TARN_NODE: node4, TARN_PEER_ADVERTISE: "node4:9001"}
    volumes: ["node4:/data"]
    ports: ["127.0.0.1:9003:9000"]

volumes: {etcd: {}, node1: {}, node2: {}, node3: {}, node4: {}}

secrets:
  secret-key: {environment: TARN_SECRET_KEY}
  cluster-secret: {environment: TARN_CLUSTER_SECRET}
  metrics-token: {environment: TARN_METRICS_TOKEN}
