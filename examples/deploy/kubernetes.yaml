# Two replicas on PostgreSQL, with bearer tokens. Needs Kubernetes 1.30, and a secret `a2ad` with the keys
# `store` (a postgres:// URL) and `tokens` (lines of CALLER:TOKEN).
apiVersion: apps/v1
kind: Deployment
metadata:
  name: a2ad
spec:
  replicas: 2
  selector:
    matchLabels: { app: a2ad }
  template:
    metadata:
      labels: { app: a2ad }
    spec:
      # The preStop sleep (5), the drain (20), the cancel grace (5), and 2 for the last writes.
      terminationGracePeriodSeconds: 32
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
            - { name: A2AD_CANCEL_GRACE, value: 5s }
            - { name: A2AD_LOG_FORMAT, value: json }
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 2
          # Patient, because health also fails while the database is away, and a restart does not mend that.
          livenessProbe:
            grpc: { port: 50051 }
            periodSeconds: 10
            failureThreshold: 30
          lifecycle:
            # The server refuses new work from SIGTERM on, so the pod first has to leave the service.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: tokens, mountPath: /etc/a2ad, readOnly: true }
      volumes:
        - name: tmp
          emptyDir: {}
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
