# Losses and embeddings run on pods with a GPU each, which KEDA scales from zero. Pods without one do the rest.
# Copy secrets.env.example to secrets.env and fill it in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenmill
resources: [../../base, gpu-worker, keda.yaml]
components: [../../components/shared-volume, ../../components/keda]
images:
  - {name: tokenmill, newName: registry.example.com/tokenmill, newTag: 0.3.0}
  - {name: tokenmill-cuda, newName: registry.example.com/tokenmill, newTag: 0.3.0-cuda}
configMapGenerator:
  - name: tokenmill
    behavior: merge
    literals:
      - MODEL_NAME=llama3
      - MODEL=/data/model.gguf
secretGenerator:
  - name: tokenmill
    envs: [secrets.env]
patches:
  - target: {kind: Deployment, name: tokenmill-worker, labelSelector: "app.kubernetes.io/component!=gpu-worker"}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --no-weights}
  # The first request may have to wait for a node.
  - target: {kind: Deployment, name: tokenmill-serve}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --timeout=600}

# KEDA's object follows the model's name and the namespace. A replacement has one delimiter, so the name takes two.
replacements:
  - source: {kind: ConfigMap, name: tokenmill, fieldPath: data.MODEL_NAME}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [metadata.annotations.backlog]
        options: {delimiter: ":", index: 2}
  - source: {kind: ScaledObject, fieldPath: metadata.annotations.backlog}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.listName]
        options: {delimiter: "+", index: 0}
  - source: {kind: Service, name: tokenmill-redis, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.address]
        options: {delimiter: ".", index: 1}
