#error "kern included its parent project's header in place of its own"
