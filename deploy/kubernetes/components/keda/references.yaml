nameReference:
  - kind: Secret
    fieldSpecs:
      - {kind: TriggerAuthentication, path: spec/secretTargetRef/name}
