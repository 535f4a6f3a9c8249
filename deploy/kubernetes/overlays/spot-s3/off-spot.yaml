- op: add
  path: /spec/template/spec/affinity
  value:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
              - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
              - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
              - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
