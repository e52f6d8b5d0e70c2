# Four nodes on four machines, and three etcd members, without TLS. Set the images, storage classes and sizes,
# and make the secret first: see docs/operating/install.md.
apiVersion: v1
kind: Service
metadata: {name: tarn}
spec:
  selector: {app: tarn}
  ports: [{name: s3, port: 9000}]
---
apiVersion: v1
kind: Service
metadata: {name: tarn-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: tarn}
  ports: [{name: peer, port: 9001}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tarn}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: tarn}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tarn}
spec:
  serviceName: tarn-peers
  replicas: 4
  podManagementPolicy: Parallel # None is ready until the others have started.
  selector: {matchLabels: {app: tarn}}
  template:
    metadata: {labels: {app: tarn}}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 9000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: tarn}}}
      containers:
        - name: tarn
          image: tarn:local
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args: [server]
          env:
            - {name: TARN_NODE, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TARN_NODES, value: "4"}
            - {name: TARN_PEER_LISTEN, value: "0.0.0.0:9001"}
            - {name: TARN_PEER_ADVERTISE, value: "$(TARN_NODE).tarn-peers:9001"}
            - name: TARN_ETCD
              value: http://tarn-etcd-0.tarn-etcd:2379,http://tarn-etcd-1.tarn-etcd:2379,http://tarn-etcd-2.tarn-etcd:2379
            - {name: TARN_DRIVES, value: "/data/disk1,/data/disk2,/data/disk3"}
            - {name: TARN_META, value: /data/meta}
            - {name: TARN_MEMORY, value: 4 GiB}
            - {name: TARN_ACCESS_KEY, value: admin}
            - {name: TARN_SECRET_KEY_FILE, value: /run/secrets/tarn/secret-key}
            - {name: TARN_CLUSTER_SECRET_FILE, value: /run/secrets/tarn/cluster-secret}
            - {name: TARN_METRICS_TOKEN_FILE, value: /run/secrets/tarn/metrics-token}
          ports: [{name: s3, containerPort: 9000}, {name: peer, containerPort: 9001}]
          resources: {requests: {cpu: "2", memory: 6Gi}}
          livenessProbe: {httpGet: {path: /-/health/live, port: s3}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /-/health/ready, port: s3}, timeoutSeconds: 5}
          volumeMounts:
            - {name: disk1, mountPath: /data/disk1}
            - {name: disk2, mountPath: /data/disk2}
            - {name: disk3, mountPath: /data/disk3}
            - {name: meta, mountPath: /data/meta}
            - {name: secrets, mountPath: /run/secrets/tarn, readOnly: true}
      volumes:
        - {name: secrets, secret: {secretName: tarn}}
  volumeClaimTemplates:
    - metadata: {name: disk1}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local-hdd, resources: {requests: {storage: 1Ti}}}
    - metadata: {name: disk2}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local-hdd, resources: {requests: {storage: 1Ti}}}
    - metadata: {name: disk3}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local-hdd, resources: {requests: {storage: 1Ti}}}
    - metadata: {name: meta}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local-ssd, resources: {requests: {storage: 100Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: tarn-etcd}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: tarn-etcd}
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tarn-etcd}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: tarn-etcd}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tarn-etcd}
spec:
  serviceName: tarn-etcd
  replicas: 3
  podManagementPolicy: Parallel # None is ready until the others have started.
  selector: {matchLabels: {app: tarn-etcd}}
  template:
    metadata: {labels: {app: tarn-etcd}}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 9000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: tarn-etcd}}}
      containers:
        - name: tarn-etcd
          image: tarn-etcd:local
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: ETCD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ETCD_DATA_DIR, value: /data/etcd}
            - {name: ETCD_LISTEN_CLIENT_URLS, value: "http://0.0.0.0:2379"}
            - {name: ETCD_ADVERTISE_CLIENT_URLS, value: "http://$(ETCD_NAME).tarn-etcd:2379"}
            - {name: ETCD_LISTEN_PEER_URLS, value: "http://0.0.0.0:2380"}
            - {name: ETCD_INITIAL_ADVERTISE_PEER_URLS, value: "http://$(ETCD_NAME).tarn-etcd:2380"}
            - name: ETCD_INITIAL_CLUSTER
              value: tarn-etcd-0=http://tarn-etcd-0.tarn-etcd:2380,tarn-etcd-1=http://tarn-etcd-1.tarn-etcd:2380,tarn-etcd-2=http://tarn-etcd-2.tarn-etcd:2380
            - {name: ETCD_AUTO_COMPACTION_RETENTION, value: 24h}
          readinessProbe: {httpGet: {path: /health, port: 2379}, timeoutSeconds: 5}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: local-ssd, resources: {requests: {storage: 8Gi}}}
---
# This etcd asks for no certificate, so only tarn may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: tarn-etcd}
spec:
  podSelector: {matchLabels: {app: tarn-etcd}}
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [tarn, tarn-etcd]}]}}]
