from dsvideo.cli import main

raise SystemExit(main())
