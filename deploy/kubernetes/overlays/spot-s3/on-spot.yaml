# Any one term is enough. They are the labels of Karpenter, EKS, GKE and AKS.
- op: add
  path: /spec/template/spec/affinity
  value:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
          - matchExpressions: [{key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}]
          - matchExpressions: [{key: cloud.google.com/gke-spot, operator: In, values: ["true"]}]
          - matchExpressions: [{key: kubernetes.azure.com/scalesetpriority, operator: In, values: [spot]}]
- op: add
  path: /spec/template/spec/tolerations
  value:
    - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
# A spot node may give its pods as little as 15 s.
- {op: replace, path: /spec/template/spec/terminationGracePeriodSeconds, value: 15}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --grace=10}
