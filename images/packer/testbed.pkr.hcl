# Boots a base image under QEMU and applies the playbooks' roles. `testbed packer` fills in the
# variables; docs/guides/packer.md shows how to do that by hand.

source "qemu" "testbed" {
  iso_url          = var.base
  iso_checksum     = "sha256:${var.base_sha256}"
  disk_image       = true
  disk_size        = "${var.disk_gib}G"
  disk_discard     = "unmap"
  format           = "qcow2"
  output_directory = var.output
  vm_name          = "disk.qcow2"

  accelerator  = var.accelerator
  machine_type = "q35"
  cpus         = var.cpus
  memory       = var.memory_mib
  headless     = true
  cd_files     = var.cloud_init_files
  cd_label     = "cidata"

  # Packer's own forward would listen on every address of this machine.
  qemuargs = concat(var.qemu_args, [
    ["-netdev", "user,id=user.0,restrict=${var.packages == "" ? "off" : "on"},hostfwd=tcp:127.0.0.1:{{ .SSHHostPort }}-:22"],
    ["-serial", "file:${var.output}/console.log"],
  ])

  ssh_username           = "testbed"
  ssh_private_key_file   = var.ssh_key
  ssh_timeout            = "30m"
  ssh_handshake_attempts = 1000
  shutdown_command       = "sudo sh /tmp/seal.sh"
  shutdown_timeout       = "30m"
}

build {
  sources = ["source.qemu.testbed"]

  provisioner "ansible" {
    command         = var.ansible_playbook
    playbook_file   = "${var.checkout}/playbooks/bake.yml"
    user            = "testbed"
    use_proxy       = false
    extra_arguments = concat(var.ansible_args, ["--extra-vars", jsonencode({
      testbed_host          = var.host
      testbed_variant       = var.variant
      testbed_bake_source   = var.apt_source
      testbed_bake_packages = var.packages
      # The guest is a minute old, on a port of the loopback address: its key is not worth keeping.
      ansible_ssh_common_args = "-o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no"
    })])
  }

  provisioner "shell" {
    script           = "${var.checkout}/images/packer/manifest.sh"
    environment_vars = ["HOST=${var.host}", "VARIANT=${var.variant}", "BASE=${var.base_sha256}"]
    execute_command  = "sudo env {{ .Vars }} sh {{ .Path }} >/tmp/manifest.txt"
  }

  provisioner "file" {
    direction   = "download"
    source      = "/tmp/manifest.txt"
    destination = "${var.output}/manifest.txt"
  }

  provisioner "file" {
    source      = "${var.checkout}/images/packer/access"
    destination = "/tmp"
  }

  provisioner "file" {
    source      = "${var.checkout}/images/packer/seal.sh"
    destination = "/tmp/seal.sh"
  }
}
