# Two processors. They need the Secret `halfhalt`, and your build of deploy/Dockerfile as their image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: halfhalt-policy
data:
  policy.toml: |
    # After a change: kubectl rollout restart deployment/halfhalt
    mode = "enforce"
---
apiVersion: v1
kind: Service
metadata:
  name: halfhalt
spec:
  sessionAffinity: ClientIP  # all hooks of a Claude Code session must reach one processor
  selector: {app.kubernetes.io/name: halfhalt}
  ports:
    - {name: http, port: 8470, targetPort: http}
---
# For Prometheus, which must see every processor, and most of all one that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: halfhalt-processors
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: halfhalt}
  ports:
    - {name: http, port: 8470, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: halfhalt
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: halfhalt}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set variables that begin with HALFHALT_ and NATS_
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: halfhalt
          image: halfhalt:0.2.0
          args: ["serve", "--replicas", "3", "--policy", "/etc/halfhalt/policy.toml"]
          env:
            - {name: NATS_URL, value: "nats://nats:4222"}
            - {name: NATS_USER, value: processor}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: halfhalt, key: PROCESSOR_PASSWORD}}
            - {name: HALFHALT_HTTP, value: "0.0.0.0:8470"}
            - name: HALFHALT_HTTP_TOKEN
              valueFrom: {secretKeyRef: {name: halfhalt, key: HALFHALT_HTTP_TOKEN}}
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:  # no CPU limit: a processor that is held back past its lease loses its partitions
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/halfhalt, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: halfhalt-policy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: halfhalt
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: halfhalt}
