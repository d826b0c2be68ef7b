"""The SOME-Bus study of Akay, Aci and Abut (2015), and our simulator against its runs."""
