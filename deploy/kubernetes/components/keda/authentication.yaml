apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: tokenmill-redis
spec:
  secretTargetRef:
    - {parameter: password, name: tokenmill, key: TOKENMILL_REDIS_PASSWORD}
