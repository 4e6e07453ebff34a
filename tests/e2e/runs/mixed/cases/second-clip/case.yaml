prompt: {text: Make a three-second video that starts on the approved studio image.}
inputs: {studio: {from: studio-image/image}}
items:
  video: {kind: video, role: image_to_video, uses: [studio], params: {seconds: 3}}
