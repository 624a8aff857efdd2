# Two gateways. They need the Secret `halfhalt`, and your build of deploy/Dockerfile as their image.
# Agents set OPENAI_BASE_URL=http://halfhalt-gateway.halfhalt:8480/openai, or ANTHROPIC_BASE_URL with /anthropic.
apiVersion: v1
kind: Service
metadata:
  name: halfhalt-gateway
spec:
  sessionAffinity: ClientIP  # a conversation that stays with one gateway is one run, and keeps its prompt cache
  selector: {app.kubernetes.io/name: halfhalt-gateway}
  ports:
    - {name: http, port: 8480, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: halfhalt-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: halfhalt-gateway}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set variables that begin with HALFHALT_ and NATS_
      terminationGracePeriodSeconds: 80  # open requests get a minute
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
        - name: gateway
          image: halfhalt:0.1.0
          args: ["gateway"]
          env:
            - {name: NATS_URL, value: "nats://nats:4222"}
            - {name: NATS_USER, value: agent-default}
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: halfhalt, key: AGENT_DEFAULT_PASSWORD}}
            - {name: HALFHALT_LISTEN, value: "0.0.0.0:8480"}
            - {name: HALFHALT_UPSTREAM, value: "openai=https://api.openai.com/v1 anthropic=https://api.anthropic.com"}
          ports:
            - {name: http, containerPort: 8480}
          lifecycle:
            preStop:  # until the Service has stopped sending new connections here
              exec: {command: [sleep, "5"]}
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
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: halfhalt-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: halfhalt-gateway}
