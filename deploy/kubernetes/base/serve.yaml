apiVersion: v1
kind: Service
metadata:
  name: tokenmill-serve
spec:
  selector: {app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenmill-serve
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/component: serve}
    spec:
      serviceAccountName: tokenmill
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Jobs for the model are accepted from here on, also while no worker runs.
        - name: declare
          image: tokenmill
          args: [declare, $(MODEL_NAME)]
          envFrom:
            - configMapRef: {name: tokenmill}
            - secretRef: {name: tokenmill}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: serve
          image: tokenmill
          args: [serve, --model=$(MODEL_NAME), --root=$(ROOT), --host=0.0.0.0, --port=8080, --log-format=json]
          envFrom:
            - configMapRef: {name: tokenmill}
            - secretRef: {name: tokenmill}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {}
