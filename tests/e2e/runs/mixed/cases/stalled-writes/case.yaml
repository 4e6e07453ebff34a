prompt: {text: "Writes on c-17 stalled from 10:00 to 11:00 UTC on 5 January. Why?"}
subject: {id: c-17, from: "2026-01-05T10:00Z", to: "2026-01-05T11:00Z"}
inputs: {log: {file: inputs/cluster.log}}
deliver: [answer.md, analysis_patch.json, evidences/]
