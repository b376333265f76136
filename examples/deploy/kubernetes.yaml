# Two replicas on PostgreSQL, with bearer tokens. Needs Kubernetes 1.30, and a secret `a2ad` with the keys
# `store` (a postgres:// URL) and `tokens` (lines of CALLER:TOKEN).
apiVersion: apps/v1
kind: Deployment
metadata:
  name: a2ad
spec:
  replicas: 2
  # A pod leaves only when its successor is ready.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: 5
  selector:
    matchLabels: { app: a2ad }
  template:
    metadata:
      labels: { app: a2ad }
    spec:
      # The preStop sleep (5), the drain (20), the agents' longest cancel grace (5 by default), and 3 to finish.
      terminationGracePeriodSeconds: 33
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: a2ad }
      # Agents could read both the token and the variables.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: a2ad
          image: a2ad # Replace with the image that you pushed.
          ports:
            - { name: a2a, containerPort: 50051 }
          env:
            - name: A2AD_STORE
              valueFrom:
                secretKeyRef: { name: a2ad, key: store }
            - { name: A2AD_TOKENS, value: /etc/a2ad/tokens }
            - { name: A2AD_DRAIN, value: 20s }
            - { name: A2AD_LOG_FORMAT, value: json }
          # The port answers once the store is open, which takes longer when its schema is upgraded.
          startupProbe:
            httpGet: { path: /healthz, port: a2a }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: a2a }
            periodSeconds: 2
            timeoutSeconds: 2
          # This does not depend on the database, whose outage no restart would mend.
          livenessProbe:
            httpGet: { path: /healthz, port: a2a }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # An idle server exits at once, so the pod first has to leave the service.
            preStop:
              sleep: { seconds: 5 }
          resources:
            # The agents' processes count too.
            requests: { cpu: 100m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            # Without a subPath, so that a change to the secret reaches the server.
            - { name: tokens, mountPath: /etc/a2ad, readOnly: true }
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 2Gi }
        - name: tokens
          secret:
            secretName: a2ad
            items: [{ key: tokens, path: tokens }]
---
apiVersion: v1
kind: Service
metadata:
  name: a2ad
spec:
  selector: { app: a2ad }
  ports:
    - { name: a2a, port: 50051, targetPort: a2a }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: a2ad
spec:
  maxUnavailable: 1
  # An outage of the database must not keep a node from being emptied.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: a2ad }
