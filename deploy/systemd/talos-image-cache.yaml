# Install this as /etc/talos-image-cache.yaml. The server and every command read it, so they agree on the store.
# The server's address is not set here: put TALOS_IMAGE_CACHE_LISTEN in /etc/default/talos-image-cache.
data_dir: /var/lib/talos-image-cache
