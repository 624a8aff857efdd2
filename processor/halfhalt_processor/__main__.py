from halfhalt_processor.cli import main

main(prog_name="halfhalt")
