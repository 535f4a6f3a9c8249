apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tokenmill-gpu-worker
  annotations: {backlog: "tokenmill:backlog:MODEL_NAME"}
spec:
  scaleTargetRef: {name: tokenmill-gpu-worker}
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 5
  cooldownPeriod: 300
  # Only losses and embeddings count here, so tokenizing never asks for a GPU.
  triggers:
    - type: redis
      authenticationRef: {name: tokenmill-redis}
      metadata:
        address: tokenmill-redis.NAMESPACE.svc:6379
        listName: BACKLOG+weights
        listLength: "50"
