# An overlay adds the Secret `tokenmill`, storage, and the settings MODEL_NAME, MODEL and ROOT.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - redis.yaml
  - worker
  - serve.yaml
  - network-policy.yaml
labels:
  - pairs: {app.kubernetes.io/name: tokenmill}
    includeSelectors: true
configMapGenerator:
  - name: tokenmill
    literals:
      - TOKENMILL_REDIS_URL=redis://tokenmill-redis:6379
