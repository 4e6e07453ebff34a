assertions:
  - {id: second-clip.video, layer: live, bucket: critical_evidence, check: {media: {item: video, seconds: 3, first_frame_like: studio}}}
  - {id: second-clip.one-image, layer: agent, bucket: critical_evidence, check: {purchases: {item: studio-image/image, sent: 1}}}
