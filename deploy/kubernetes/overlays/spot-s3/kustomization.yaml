# The complete recipe: the model from a URL, data on S3, and workers on spot nodes, scaled from zero by KEDA.
# Set the image and the literals, then copy secrets.env.example to secrets.env and fill it in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenmill
resources: [../../base, keda.yaml]
components: [../../components/keda]
images:
  - {name: tokenmill, newName: registry.example.com/tokenmill, newTag: 0.3.0}
configMapGenerator:
  - name: tokenmill
    behavior: merge
    literals:
      - MODEL_NAME=llama3
      # An https://, hf:// or s3:// address. Only the header is fetched.
      - MODEL=https://models.example.com/model.gguf
      # The only root, so no job can write to a pod's disk. No bucket can have this name.
      - ROOT=s3://YOUR_BUCKET/tokenmill
      - AWS_REGION=us-east-1
secretGenerator:
  - name: tokenmill
    envs: [secrets.env]
patches:
  - target: {kind: Deployment, name: tokenmill-worker}
    path: on-spot.yaml
  - target: {kind: Deployment|StatefulSet, name: tokenmill-serve|tokenmill-redis}
    path: off-spot.yaml
  # The first request may have to wait for a node.
  - target: {kind: Deployment, name: tokenmill-serve}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --timeout=600}

# KEDA's objects follow the model's name and the namespace.
replacements:
  - source: {kind: ConfigMap, name: tokenmill, fieldPath: data.MODEL_NAME}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.listName]
        options: {delimiter: ":", index: 2}
  - source: {kind: Service, name: tokenmill-redis, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.*.metadata.address]
        options: {delimiter: ".", index: 1}
