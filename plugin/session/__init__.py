"""What a pytest process settles before tests run: backends, hosts, devices and cases."""
