kind: List
items:
  - kind: CronJob
    metadata: { name: nightly, namespace: sales }
    spec:
      schedule: "30 2 */2 * ?"
      timeZone: Europe/Berlin
      concurrencyPolicy: Forbid
      startingDeadlineSeconds: 200
      jobTemplate:
        spec:
          completions: 4
          completionMode: Indexed
          activeDeadlineSeconds: 3600
          template: { spec: { containers: [{ name: load, image: "etl:1.10", args: ["no"] }] } }
