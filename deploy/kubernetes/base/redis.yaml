apiVersion: v1
kind: Service
metadata:
  name: tokenmill-redis
spec:
  selector: {app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tokenmill-redis
spec:
  serviceName: tokenmill-redis
  # Lets a mended secret replace a pod that never became ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/component: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: docker.io/library/redis:8-alpine
          # To Redis an empty password means none, so the shell refuses one. It goes in through stdin, since any user of
          # the node can read a command's arguments.
          command:
            - sh
            - -c
            - |
              : "${REDISCLI_AUTH:?set TOKENMILL_REDIS_PASSWORD in secrets.env}"
              escaped=$(printenv REDISCLI_AUTH | sed 's/["\\]/\\&/g')
              exec redis-server - "$@" <<END
              requirepass "$escaped"
              END
            - redis
          args: [--dir, /data, --appendonly, "yes", --maxmemory, 3gb, --maxmemory-policy, noeviction]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: tokenmill, key: TOKENMILL_REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          # Rewriting the append-only file may need twice maxmemory.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 6Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: redis, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: redis
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 16Gi}
