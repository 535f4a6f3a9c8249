# Workers on ordinary nodes, with a shared volume. Copy secrets.env.example to secrets.env and fill it in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenmill
resources: [../../base]
components: [../../components/shared-volume]
images:
  - {name: tokenmill, newName: registry.example.com/tokenmill, newTag: 0.3.0}
configMapGenerator:
  - name: tokenmill
    behavior: merge
    literals:
      - MODEL_NAME=llama3
      - MODEL=/data/model.gguf
secretGenerator:
  - name: tokenmill
    envs: [secrets.env]
