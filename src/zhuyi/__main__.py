from zhuyi.cli import main

main()
