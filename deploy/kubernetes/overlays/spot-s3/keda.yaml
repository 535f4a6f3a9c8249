apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tokenmill-worker
spec:
  scaleTargetRef: {name: tokenmill-worker}
  minReplicaCount: 0
  maxReplicaCount: 50
  pollingInterval: 5
  cooldownPeriod: 120
  # A backlog counts running and not yet queued tasks too, so the last pod stays until the job ends.
  triggers:
    - type: redis
      authenticationRef: {name: tokenmill-redis}
      metadata:
        address: tokenmill-redis.NAMESPACE.svc:6379
        listName: tokenmill:backlog:MODEL_NAME
        listLength: "200"
    # Exports and metadata. A pod has one worker for them.
    - type: redis
      authenticationRef: {name: tokenmill-redis}
      metadata:
        address: tokenmill-redis.NAMESPACE.svc:6379
        listName: tokenmill:backlog:_files
        listLength: "20"
