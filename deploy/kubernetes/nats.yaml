# Three NATS nodes. They need the Secret `halfhalt` and the ConfigMap `nats`; docs/deploy.md has the commands.
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: client, port: 4222, targetPort: client}
---
apiVersion: v1
kind: Service
metadata:
  name: nats-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # the nodes must find each other before they can be ready
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: cluster, port: 6222, targetPort: cluster}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats-nodes
  replicas: 3
  podManagementPolicy: Parallel  # one node alone has no quorum
  selector:
    matchLabels: &labels {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: nats
          image: nats:2.15-alpine
          args: ["--config", "/etc/halfhalt/cluster.conf"]
          env:
            - {name: STORE_DIR, value: /data}
            - {name: CLUSTER_LISTEN, value: '"0.0.0.0:6222"'}
            - name: SERVER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: PROCESSOR_PASSWORD
              valueFrom: {secretKeyRef: {name: halfhalt, key: PROCESSOR_PASSWORD}}
            - name: OPERATOR_PASSWORD
              valueFrom: {secretKeyRef: {name: halfhalt, key: OPERATOR_PASSWORD}}
            - name: AGENT_DEFAULT_PASSWORD
              valueFrom: {secretKeyRef: {name: halfhalt, key: AGENT_DEFAULT_PASSWORD}}
            - name: ROUTE_PASSWORD
              valueFrom: {secretKeyRef: {name: halfhalt, key: ROUTE_PASSWORD}}
            - name: ROUTES
              value: >-
                ["nats://route:$(ROUTE_PASSWORD)@nats-0.nats-nodes:6222",
                "nats://route:$(ROUTE_PASSWORD)@nats-1.nats-nodes:6222",
                "nats://route:$(ROUTE_PASSWORD)@nats-2.nats-nodes:6222"]
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
          # Monitoring listens on loopback, which an httpGet probe cannot reach.
          startupProbe:  # until its streams have caught up, so that a rolling update never takes two copies away
            exec: {command: [wget, -q, --spider, "http://127.0.0.1:8222/healthz"]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            exec: {command: [wget, -q, --spider, "http://127.0.0.1:8222/healthz?js-server-only=true"]}
            timeoutSeconds: 5
          livenessProbe:  # not the quorum: a restart would not bring that back
            exec: {command: [wget, -q, --spider, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/halfhalt, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: nats}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
