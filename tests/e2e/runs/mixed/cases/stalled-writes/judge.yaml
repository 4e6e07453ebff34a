assertions:
  - {id: stalled-writes.subject, layer: agent, bucket: contract, check: {subject: {}}}
  - {id: stalled-writes.done, layer: agent, bucket: workflow, check: {reached: {phase: STEP_COMPLETE}}}
  - {id: stalled-writes.answer, layer: agent, bucket: execution_contract, check: {file: {path: answer.md}}}
  - {id: stalled-writes.log, layer: agent, bucket: evidence_collection, check: {file: {path: evidences/cluster.log}}}
  - id: stalled-writes.error
    layer: agent
    bucket: critical_evidence
    check: {file: {path: evidences/cluster.log, matches: No space left}}
  - {id: stalled-writes.refs, layer: agent, bucket: evidence_routing, check: {evidence_refs: {at_least: 1}}}
  - {id: stalled-writes.cause, layer: content, bucket: diagnosis, check: {output_fact: {name: root_cause, equals: disk_full}}}
