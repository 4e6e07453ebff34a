"""Facts about images, videos and sounds, from really decoding them. The bytes are untrusted."""
