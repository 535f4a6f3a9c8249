# Each pod takes a GPU, and runs one worker on its nearest cores with the model's weights on it.
# Copy secrets.env.example to secrets.env and fill it in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenmill
resources: [../../base]
components: [../../components/shared-volume]
images:
  - {name: tokenmill, newName: registry.example.com/tokenmill, newTag: 0.1.0}
  - {name: tokenmill-cuda, newName: registry.example.com/tokenmill, newTag: 0.1.0-cuda}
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
  - target: {kind: Deployment, name: tokenmill-worker}
    path: worker.yaml
