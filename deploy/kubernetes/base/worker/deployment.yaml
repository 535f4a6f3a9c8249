apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenmill-worker
spec:
  # No `replicas`, so that applying again does not undo `kubectl scale` or KEDA.
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: tokenmill
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: tokenmill
          args:
            - worker
            - --model=$(MODEL_NAME)=$(MODEL)
            - --root=$(ROOT)
            - --metrics-host=0.0.0.0
            - --metrics-port=9090
            - --log-format=json
          envFrom:
            - configMapRef: {name: tokenmill}
            - secretRef: {name: tokenmill}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # The daemon runs one worker for each core of the limit.
          resources:
            requests: {cpu: "4", memory: 4Gi, ephemeral-storage: 2Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {}
