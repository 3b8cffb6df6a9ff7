"""Case files, read as text: the host never imports one."""
