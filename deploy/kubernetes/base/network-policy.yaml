# Redis takes connections from tokenmill, KEDA and clients, and opens none.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenmill-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: tokenmill}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: keda}
        - namespaceSelector:
            matchLabels: {tokenmill/client: "true"}
      ports:
        - port: 6379
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenmill-serve
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: serve}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
        - namespaceSelector:
            matchLabels: {tokenmill/client: "true"}
      ports:
        - port: 8080
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenmill-worker
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [worker, gpu-worker]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 9090
